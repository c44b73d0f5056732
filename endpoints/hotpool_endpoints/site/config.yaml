# The Globus Compute endpoint through which Hotpool submits jobs. It runs on a login node.
display_name: Hotpool
# To let it run nothing else, add the id that `hotpool check` prints:
# allowed_functions: [00000000-0000-0000-0000-000000000000]
