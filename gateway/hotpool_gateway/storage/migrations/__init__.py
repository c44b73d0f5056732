"""The database's schema, by revision."""

from functools import cache

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from hotpool_core.errors import HotpoolError


@cache
def revisions() -> list[str]:
    """The oldest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()][::-1]


def revision_of(connection: sa.Connection) -> str | None:
    """None for an empty database."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision and revision < revisions()[0]:
        raise HotpoolError(
            f"The database is from before Hotpool's first release (schema {revision}). Start Hotpool 0.1.0 on it once, "
            "which migrates it, or begin with an empty database."
        )
    if revision and revision not in revisions():
        raise HotpoolError(f"The database was written by a newer Hotpool (schema {revision}). Upgrade this one.")
    return revision


def upgrade(connection: sa.Connection, revision: str) -> None:
    revision_of(connection)
    command.upgrade(_config(connection=connection), revision)


def tables_of(revision: str) -> list[str]:
    """Their names."""
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as scratch:
        upgrade(scratch, revision)
        return sa.inspect(scratch).get_table_names()


def _config(**attributes: sa.Connection) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", "hotpool_gateway.storage:migrations")
    return config
