from dcase_lgc.cli import main

main()
