from guidegen.cli.main import main

main()
