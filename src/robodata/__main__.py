from robodata.cli import main

main()
