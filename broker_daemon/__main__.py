from broker_daemon.cli.main import main

main()
