from hotpool_gateway.admin.what_if.worker import main

main()
