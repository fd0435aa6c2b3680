from cogo_runtime.cli.main import main

main()
