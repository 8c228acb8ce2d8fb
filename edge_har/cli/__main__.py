from edge_har.cli import main

main()
