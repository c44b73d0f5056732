"""Real nginx with `deploy/nginx.conf`, on loopback, with a certificate of its own."""

import ssl

import trustme

from tests.support.lab import ROOT, listens
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.waiting import eventually


class Nginx:
    def __init__(self, lab):
        self.lab, self.port, self.ca_file = lab, free_port(), lab.folder / "ca.pem"
        self.url = f"https://127.0.0.1:{self.port}"
        (authority := trustme.CA()).cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(lab.folder / "cert.pem")
        certificate.private_key_pem.write_to_path(lab.folder / "key.pem")
        self.trust = ssl.create_default_context(cafile=self.ca_file)

    def start(self, first, second):
        folder, site = self.lab.folder, (ROOT / "deploy" / "nginx.conf").read_text()
        changes = {"gateway-1:8000": f"127.0.0.1:{first.port}", "gateway-2:8000": f"127.0.0.1:{second.port}"}
        changes |= {"listen 443": f"listen 127.0.0.1:{self.port}", "/etc/hotpool/tls": folder, "/var/log/nginx": folder}
        for theirs, ours in changes.items():
            site = site.replace(theirs, str(ours))
        temporary = "".join(
            f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        main = (ROOT / "deploy" / "nginx-main.conf").read_text()
        changes = {
            "user nginx;": "daemon off; master_process off;",
            "/run": folder,
            "/var/log/nginx/error.log": "stderr",
        }
        for theirs, ours in (changes | {"include /etc/nginx/conf.d/*.conf;": f"{temporary}\n{site}"}).items():
            main = main.replace(theirs, str(ours))
        (folder / "nginx.conf").write_text(main)
        process = self.lab.spawn(require("nginx"), "-e", "stderr", "-c", folder / "nginx.conf", log="nginx.log")
        eventually(lambda: listens(self.port) or process.poll() is not None)
        assert process.poll() is None, self.lab.read("nginx.log")
