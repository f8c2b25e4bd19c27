from pyperfbpf.cli import main

main()
