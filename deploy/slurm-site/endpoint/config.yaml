# An endpoint that gets compute nodes itself, for `scheduler: endpoint`.
# The one for a login node needs no editing, and `hotpool site install` writes it.
display_name: Hotpool nodes
