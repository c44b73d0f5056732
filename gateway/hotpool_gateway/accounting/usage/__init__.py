"""Who used what. No prompt or answer is stored."""
