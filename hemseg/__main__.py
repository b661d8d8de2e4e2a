from hemseg.cli.main import main

main()
