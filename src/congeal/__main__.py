from congeal.cli import main

main()
