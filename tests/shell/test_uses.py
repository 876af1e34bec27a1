import pytest

from heeded.shell.analysis import find_file_uses


def uses_of(command, cwd="/w"):
    variables = {"HOME": "/h"}
    return find_file_uses(command, cwd=cwd, variables=variables, failed=None, exit_code=None, output=str)


def summary(command, cwd="/w"):
    return " ".join(f"{use.action[0]}:{use.path.removeprefix('/w/')}" for use in uses_of(command, cwd))


@pytest.mark.parametrize(
    "command",
    [
        *["cat f", "/bin/cat -n -- f", "head -n 5 f", "head -5 f", "tail -n +2 f", "less +G f", "more f", "\\cat f"],
        *["bat -r 1:9 f", "sed -n '1,20p' f", "sed -ne 1p f", "sed s/a/b/ f", "jq . f", "cat < f", "< f head"],
        *["awk 'NR<9' f", "awk -F: '{print $1}' f", "cat f | head", "nl -ba f | sed -n 1,200p", "cat f >&2"],
        *["cat 2>/dev/null f", "cat f 2>&1 | tail -3", "(cat f) | head", "ls > /dev/null && cat f", "cat 'f' # g"],
        *["if [ -f f ]; then cat f; fi", "case $x in a) cat f;; esac", "sudo -u x cat f", "cat \\\n  f", "gc f"],
        *['show() { cat "$1"; }; show f', "sh -c 'cat \"$1\"' _ f", "bash <<E\ncat f\nE", "eval 'cat f'"],
        *["ls | sort | uniq\ncat f 2>/dev/null", "python - <<E\ncat g\nE\ncat f", "cat f; exit; cat g"],
    ],
)
def test_shown_files_are_read(command):
    assert summary(command) == "r:f"


@pytest.mark.parametrize(
    "command",
    [
        *["ls f", "find f", "grep x f", "rg x f", "wc -l f", "stat f", "test -f f", "git add f", "git diff f"],
        *["echo cat f", "diff f g", "cat f | wc -l", "cat f | grep x | head", "echo $(cat f)", 'x="`cat f`"'],
        *["cat f > /dev/null", "{ cat f; } >/dev/null", "cat <<E\ncat f\nE", "echo 'a; cat f'", "# cat f", "type f"],
        *["wc < f", "awk 'END{print NR}' f", "awk '{n++}' f", "sed -n '$=' f", "diff <(cat f) g", "f() { cat f; }"],
        *["python -c 'import x' x.py", "python -m py_compile x.py", "bash -n x.sh", "node --check x.js", ""],
        *["command -v ./x.sh", "deno fmt x.ts", "bun run build", "uv run pytest x.py", "perl -ne print x.pl"],
        *["go vet x.go", "java -jar a.jar x.java", "swift build", "yarn add tsx", "uv --quiet add x.py", "fish -n x"],
        *["ls | xargs -I % bash %", "find . -exec python {} +", "ls | xargs wc x.py", "cat f | python -c pass"],
        *["/usr/bin/git status", "ls 2>&1", "cat $(ls)", 'echo "a; cat f', "false && cat f", "true || cat f"],
    ],
)
def test_other_mentions_are_no_use(command):
    assert summary(command) == ""


@pytest.mark.parametrize(
    "command",
    [
        *["./x.py a/b.py", "/w/x.py", "python3.12 -u -W ignore x.py -c y", ".venv/bin/python x.py", "py -3 x.py"],
        *["node -r dotenv x.py", "bash -euo pipefail x.py", "ruby -I lib x.py", "perl -w x.py", "source x.py"],
        *[". x.py", "deno run -A x.py", "bun run x.py", "npx -y tsx x.py", "pwsh -NoProfile -File x.py"],
        *["A=1 env -u B C=2 nohup nice -n 5 timeout -k 1 5s python x.py", "time stdbuf -oL ./x.py", "exec ./x.py"],
        *["xvfb-run -a -s '-screen 0' python x.py", "uv run --with a x.py", "uv run --with a python x.py"],
        *["poetry run python x.py", "pipx run x.py", "bash -c \"sh -c 'python x.py'\"", "python < x.py"],
        *["out=$(python x.py)", '"$PYTHON" x.py', "python x.py < in", "cat in | python x.py", "./x.py &"],
        *["uv --quiet run x.py", "cd /; uv --directory /w run x.py", "yarn tsx x.py", "pnpm tsx x.py", "lua x.py"],
        *["osascript -l JavaScript x.py", "fish x.py", "awk -F: -f x.py in", "cat x.py | bash", "cat x.py | python -"],
        *["ls | xargs -n 1 python x.py", "find . -name '*.pdf' -exec python x.py {} \\;"],
        *["python x.py <<E 2>&1 | tail\ncat f\nE", "cd /; env -C /w python x.py"],
    ],
)
def test_scripts_are_executed(command):
    assert summary(command) == "e:x.py"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat f > g", "w:g"),
        ("go run -race x.go in; java X.java; swift x.swift", "e:x.go e:X.java e:x.swift"),
        ("cat f && echo a >> g", "r:f w:g"),
        ("cat f 2> g", "r:f w:g"),
        ("cat f | tee -a g /dev/stderr", "r:f w:g"),
        ("cat > g <<'E' && sh g\ncat f\nE", "w:g e:g"),
        ("cat <<E > g\nx\nE\ncat g", "w:g r:g"),
        ("sed -i s/a/b/ f g", "w:f w:g"),
        ("sed -i '' -e s/a/b/ f", "w:f"),
        ("cp -r a b; mv a c d/; touch -d now e", "w:b w:d/a w:d/c w:e"),
        ("apply_patch <<'E'\n*** Begin Patch\n*** Add File: a\n+x\n*** Update File: b\n*** End Patch\nE", "w:a w:b"),
        ("cd a && cat f; cd ../b; cat f; cd -; cat g; cd; cat f", "r:a/f r:b/f r:a/g r:/h/f"),
        ("(cd a; cat f); cd b | ls; cat f", "r:a/f r:f"),
        ("pushd a; cat f; popd; cat f", "r:a/f r:f"),
        ("cd a || cd b; cat f", "r:a/f"),
        ("cd s && python -m scripts.run", "e:s/scripts/run.py"),
        ('D=~/x; cat "$D/f" $D/$D/g', "r:/h/x/f r:/h/x/h/x/g"),
        ('export A=a B=b; A+=c; cat "${A}"/$B', "r:ac/b"),
        ("D=a; D=b cat $D/f; cat $D/f", "r:a/f r:a/f"),
        ("D=a bash -c 'cat $D/f'", "r:a/f"),
        ('cat "${X:-$HOME/.x}/f"', "r:/h/.x/f"),
        ('cat $PWD/f "$(pwd)/g"', "r:f r:g"),
        ("F=a/b.md; cat ${F%/*}/c ${F##*/} ${F%.md}", "r:a/c r:b.md r:a/b"),
        ("for f in a 'b c'; do cat \"$f\"; done", "r:a r:b c"),
        ('all=(a b); for f in "${all[@]}"; do cat $f; done', "r:a r:b"),
        ("cat {a,b{1..2}}/f '{c,d}'", "r:a/f r:b1/f r:b2/f r:{c,d}"),
        ("cat $CODEX_HOME/skills/x/SKILL.md", "r:$CODEX_HOME/skills/x/SKILL.md"),
        ('cd "$ROOT" && cat f', "r:$ROOT/f"),
        ('cat "$(git rev-parse --show-toplevel)/f"', "r:$(...)/f"),
        ("cat s/*/f a\\ b é", "r:s/*/f r:a b r:é"),
        ("cat app/(admin)/f", "r:app/(admin)/f"),
        (["/bin/zsh", "-lc", "cd a && cat f"], "r:a/f"),
        (["cat", "a b", "$c;d/e"], "r:a b r:$c;d/e"),
        ([], ""),
        (["powershell.exe", "-NoProfile", "-Command", r"Get-Content -Raw -Encoding utf8 s\f"], "r:s/f"),
        (["pwsh", "-c", r'$p = "$env:USERPROFILE\f"; gc -LiteralPath $p | Select-Object -First 9'], "r:/h/f"),
        (["pwsh", "-c", r"$text = Get-Content f; $text.Length"], ""),
        (["pwsh", "-c", "@'\ncat f\n'@ | Set-Content g"], "w:g"),
        (["pwsh", "-c", r"Set-Location 'a\'; & '.\x.ps1' 2>$null"], "e:a/x.ps1"),
        (["cmd", "/c", r"cd /d C:\a & type %USERPROFILE%\f & type g 2>nul"], "r:/h/f r:C:/a/g"),
        (r"Get-Content skills\\pdf\\SKILL.md", "r:skills/pdf/SKILL.md"),
        (r"cat C:\Users\u\.codex\f", "r:C:/Users/u/.codex/f"),
        (r'python "C:\a b\x.py"', "e:C:/a b/x.py"),
        (r"type .\s\f", "r:s/f"),
        (r'cat "$env:USERPROFILE\f"', "r:/h/f"),
        (r'& "C:\Python\python.exe" s\x.py', "e:s/x.py"),
    ],
)
def test_paths_and_order(command, expected):
    assert summary(command) == expected


def test_paths_stay_relative_without_a_working_directory():
    assert summary("cd a && cat ../f $PWD/g", cwd=None) == "r:f r:a/g"


@pytest.mark.parametrize("command", ["cat f", "cd a && cat f", "D=a; cat $D/f", "cat < f", ["sh", "-c", "cat f"]])
def test_a_lone_cat_is_whole(command):
    assert [use.whole for use in uses_of(command)] == [True]


@pytest.mark.parametrize("command", ["cat -n f", "cat f g", "cat f | head", "cat f; echo", "head f", "cat *.md"])
def test_anything_more_or_less_is_not_whole(command):
    assert {use.whole for use in uses_of(command)} == {False}
