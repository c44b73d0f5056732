"""What requests and answers look like in each API, and which parts of them are refused. No I/O."""
