"""One request, in six files that read in order: route, admit, attempts, slot, transport, meter."""
