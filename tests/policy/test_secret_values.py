"""Which values of a `.env` or a remote are masked in what a program prints, and which are left."""

import pytest

from runtime.adapters.secrets.keys import Secrets
from runtime.schemas.config import Config, EnvironmentConfig
from tests.policy.scratch import git

PASSWORD, TOKEN = "Winter2024!", "Zx81Kq0Pw3Ne5Rt7"


def masked(workspace, text):
    return Secrets(Config(environment=EnvironmentConfig(cwd=str(workspace)))).mask_text(text)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        *((line, PASSWORD) for line in [
            "PASS=`§`", "PASS=“§”", "export A=1 PASS=§", "export PASS=§; export B=2", "PASS = § # ours",
            "PASS=${PASS:-§}", 'A="unclosed\nPASS=§\nB="b"', "# Note: 'careful\nPASS=§\nB='b'", "# old password: §",
            "DSN=host=db password=§ dbname=x", "CONN=Server=db;Password=§;", "DB=me:§@tcp(db:3306)/x",
            "URL=jdbc:postgresql://db/x?user=me&password=§", """APP='{"client_secret": "§"}'""", "PASSWORD_ADMIN=§",
            "A=1\rPASS=§\rB=2",
        ]),
        *((line, TOKEN) for line in ["A=${A:-§}", "A=`§`", "TOKEN=§#ours", "A=Name=a;Signature=§;Suffix=b"]),
        ("DB_PASSWORD=§", "hunter2"), ("PASS=§", "{Winter2024!}"), ("DB=postgres://me:§@db/x", "aB3/xY9zQ1w"),
        ("JWT_SECRET=§", "my_super_secret_jwt_key"), ("LOGIN=§", "k#9x!B2@m&Qz%7"),
    ],
)  # fmt: skip
def test_a_value_is_masked_as_a_program_loads_it(tmp_path, line, value):
    (tmp_path / ".env").write_text(line.replace("§", value))
    assert masked(tmp_path, f"<{value}>").startswith("<[masked:")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(tmp_path, encoding):
    (tmp_path / ".env").write_text(f"PASS={PASSWORD}\r\nPORT=3000\r\n", encoding)
    assert masked(tmp_path, f"{PASSWORD} 3000") == "[masked:PASS] 3000"


def test_hosts_paths_names_and_comments_are_left(tmp_path):
    text = """# API key: see the dashboard, under Settings
    DB_HOST=db.c9akciq32xyz.us-east-1.rds.example.com
    BUCKET=shop-e2e-k8s-i18n
    PROXY_PASS=backend:8080
    BYPASS=localhost,127.0.0.1
    SSH_KEY=~/.ssh/id_ed25519
    TLS_KEY=server1.key
    GOOGLE_APPLICATION_CREDENTIALS=keys/shop-4f8a2b1c9d3e.json
    JAVA_HOME=/usr/jdk/OpenJDK17U-jdk_x64
    SORT_KEY=createdAt
    DIALECT=org.hibernate.dialect.PostgreSQLDialect
    PASSWORD_HASHER=argon2id
    TOKEN_EXPIRY=15minutes
    API_KEY=<your-key-here>
    ORIGINS=http://localhost:3000,http://me@127.0.0.1:5173/a@b
    """
    (tmp_path / ".env").write_text(text)
    assert masked(tmp_path, text) == text


def test_a_remotes_user_may_be_an_email_address(tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", f"https://me@example.invalid:{PASSWORD}@example.invalid/x")
    assert masked(tmp_path, PASSWORD) == "[masked:git-password]"
