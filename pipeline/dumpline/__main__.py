from dumpline.cli.main import main

main()
