# Usage: sh heeded-hook.sh AGENT EVENT <PAYLOAD
# Leaves the payload in heeded's spool. The agent waits for this, so the usual path starts one program: head.
exec >/dev/null 2>&1
set +eu
umask 077
trap '' XFSZ
LC_ALL=C PATH=/usr/bin:/bin:$PATH
spool=${0%/*}/../spool/hooks/$1
newline='
'

record="$2 ${HEEDED_ATTEMPT%%"$newline"*}$newline$(head -c $((payload_bytes + 2)))"
size=${#record}
[ -d "$spool" ] || mkdir -p "$spool"

# A tally grows by one byte a unit, and the kernel refuses to let it pass the limit on a file's size.
# That holds for any number of hooks at once, and needs neither a lock nor a look at the folder.
tally() {
    ulimit -S -f $((units / 512))
    printf "%$2s" '' >>"$spool/$1"
}

if [ "$size" -le "$payload_bytes" ] && tally .used $(((size + unit_bytes - 1) / unit_bytes)); then
    ulimit -S -f $((payload_bytes / 512))
    # The name ends in the size, by which a scan tells that the file is whole.
    name=$((10000000 + $$)) twin=0
    while [ -e "$spool/$name-$twin.$size" ]; do twin=$((twin + 1)); done
    set -C
    printf %s "$record" >"$spool/$name-$twin.$size" && exit 0
    set +C
    [ -e "$spool/$name-$twin.$size" ] && exit 0 # The scan counts a torn file as dropped.
fi

tally .dropped 1
true >"$spool/overflow"
cat # An agent whose payload is not read to its end gets a broken pipe.
exit 0
