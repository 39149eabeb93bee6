from countermark.cli import main

main()
