from mcdist.cli.main import main

main()
