from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.waiting import eventually


class Proxy:
    """A real HTTP proxy that wants a password."""

    def __init__(self, lab):
        self.lab, self.port = lab, free_port()
        self.url = f"http://site:pass%2Dword@127.0.0.1:{self.port}"
        settings = f"Port {self.port}\nListen 127.0.0.1\nLogLevel Connect\nBasicAuth site pass-word\n"
        self._config = lab.folder / f"proxy-{self.port}.conf"
        self._config.write_text(settings)
        self.start()

    def start(self):
        self.process = self.lab.spawn(require("tinyproxy"), "-d", "-c", self._config, log="proxy.log")
        eventually(lambda: listens(self.port))

    def requests(self):
        lines = self.lab.read("proxy.log").splitlines()
        return {line.partition("): ")[2].removesuffix(" HTTP/1.1") for line in lines if "Request (" in line}
