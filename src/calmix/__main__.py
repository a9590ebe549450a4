from calmix.cli import main

main()
