"""`hotpool files`: what your batches keep at the service."""

from typing import Annotated

import typer

from hotpool.cli.remote import call, every_page, service
from hotpool.cli.terminal import AsJson, say, show

app = typer.Typer(name="files", help="List and delete your batches' files.", no_args_is_help=True)


@app.command("list")
def list_files(as_json: AsJson = False) -> None:
    """List your files, the newest first, and what is left of your quota."""
    show(every_page("/v1/files"), ["id", "filename", "purpose", "bytes", "created_at", "expires_at"], as_json=as_json)
    say(f"{call('get', '/v1/batch-limits')['quota_left']:,} bytes are left of your quota.")


@app.command()
def delete(files: Annotated[list[str], typer.Argument(metavar="ID...", help="From `hotpool files list`.")]) -> None:
    """Delete files for good. A batch needs its input for a retry, and its `user_data` file for a table."""
    with service() as client:
        for file_id in filter(None, files):
            say(f"{client.files.delete(file_id).id} is deleted.")
