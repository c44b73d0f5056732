"""Where things are kept: the database and its migrations, the data folder, expiring stores and the vault."""
