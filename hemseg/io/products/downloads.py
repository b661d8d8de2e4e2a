"""The files of one product, as its maker's module is given them."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hemseg.io.products.locations import Folder, name_of


class Member(NamedTuple):
    """What a file's name says: the folder and the product that it belongs to, and its part in that product."""

    root: str
    product: str
    role: Literal["band", "metadata", "mask", "other"]


@dataclass
class Download:
    """One product's folder, and those of its files that the user named."""

    product: str
    folder: Folder
    named: dict[str, Member] = field(default_factory=dict)

    def named_as(self, role: str) -> list[str]:
        return [address for address, member in self.named.items() if member.role == role]

    @property
    def whole(self) -> bool:
        """Whether every band is wanted, and not just some that were named one by one."""
        return not self.named_as("band")

    def find(self, *names: str) -> str | None:
        """The address of one of these files: one that was named, or else one that lies in the folder."""
        wanted = {name.rpartition("/")[2].casefold() for name in names}
        return next((a for a in self.named if name_of(a).casefold() in wanted), None) or self.folder.find(*names)

    def find_band(self, name: str) -> str | None:
        """As `find`, but where bands were named, no others are looked for."""
        if self.whole:
            return self.find(name)
        return next((address for address in self.named if name_of(address).casefold() == name.casefold()), None)
