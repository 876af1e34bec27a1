import pytest

from heeded.util.redaction import redact

SECRET = "Zq81xK0pLm4Nv7Bc2Ws9"


@pytest.mark.parametrize(
    "text",
    [
        f"use sk-ant-{SECRET} here",
        f"ghp_{SECRET}",
        f"curl -s -u kim:{SECRET} localhost",
        f"Cookie: theme=dark; sid={SECRET}",
        f"AccountName=shop;AccountKey={SECRET}",
        f"https://hooks.slack.com/services/T0/B0/{SECRET}",
        f"export DB_PASSWORD={SECRET}",
        f'{{"api_key": "{SECRET}"}}',
        f'{{\\"token\\":\\"{SECRET}\\"}}',
        f"password: 'two words {SECRET}'",
        f"curl -H 'Authorization: Bearer {SECRET}'",
        f"deploy --auth-token {SECRET}",
        f"postgres://me:{SECRET}@db/app",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}",
        f"- **API key:** `{SECRET}`",
        f"| Password | {SECRET} |",
        f"The staging password is {SECRET}.",
        f"STRIPE_KEY={SECRET} make deploy",
        f"`mysql -uroot -p{SECRET} shop`",
        f"docker login -u me -p {SECRET}",
        f"sshpass -p '{SECRET}' ssh host",
        f"password (staging): {SECRET}",
        f"gsk_{SECRET}{SECRET}",
        f"eyJhbGciOiJIUzI1.{SECRET}.{SECRET}",
    ],
)
def test_a_secret_is_hidden(text):
    assert SECRET not in redact(text)
    assert "[redacted]" in redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "count the tokens in the task-management-overview file",
        "https://example.com:8080/a@b",
        "token: 12",
        "Use Bearer authentication, and mysql -p shop to be asked.",
        "The API key is required, and the token is refreshed hourly.",
        "| API key | `$OPENAI_API_KEY2` |",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


def test_lines_keep_their_numbers():
    text = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\nNever push."
    assert redact(text).split("\n") == ["[redacted]", "", "", "Never push."]
