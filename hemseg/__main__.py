from hemseg.cli.main import program

program()
