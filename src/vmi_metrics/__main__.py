from vmi_metrics.adapter.cli.main import main

main()
