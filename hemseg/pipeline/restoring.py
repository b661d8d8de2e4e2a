"""`hemseg restore`, from files to files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hemseg.io.read.options import ReadOptions
from hemseg.io.read.scenes import open_files
from hemseg.io.write.outputs import check_formats, write_job
from hemseg.io.write.targets import check_targets
from hemseg.restoration import restoration_job


def restore_files(
    files: Sequence[str | Path],
    output: Path,
    edges: Path | None,
    reading: ReadOptions,
    overwrite: bool,
    **settings: Any,
) -> list[Path]:
    """Restore a scene with the `settings` of `hemseg.restore`, and give the paths written."""
    paths = {"restored": output} | ({"edges": edges} if edges else {})
    check_formats(paths.values())
    scene = open_files(files, reading)
    check_targets(paths.values(), [*scene.sources, *map(Path, files)], overwrite)
    write_job(restoration_job(scene, **settings), paths, "Restoring")
    return list(paths.values())
