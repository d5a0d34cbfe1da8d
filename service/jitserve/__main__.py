from jitserve.cli import main

main()
