"""Alembic's entry point. `upgrade` supplies the connection, inside a transaction and a lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
