from udvla_bench.cli.app import main

main()
