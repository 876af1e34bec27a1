# A session that began in an excluded folder, or was forgotten, leaves no content in the spool.
sums=${0%/*}/../hook-filter.sums
top=$(printf %.4096s "$record")
field() {
    value=${top#*\""$1"\":}
    [ "$value" != "$top" ] && value=${value#*\"} && value=${value%%\"*}
}
sum() { printf %s "$1" | cksum; }
if field session_id || field sessionId; then
    session=$value session_sum=$(sum "$value")
    grep -qxF -e "forgotten $session_sum" -e "excluded $session_sum" "$sums" && exec cat
    case $2 in [Ss]essionStart)
        field source && [ "$value" != compact ] && field cwd && cwd=$value && while :; do
            if grep -qxF "folder $(sum "$value/")" "$sums"; then
                echo "excluded $session_sum" >>"$sums"
                # The scan needs this much to keep the session's telemetry out.
                record="$2 $newline{\"hook_event_name\":\"$2\",\"session_id\":\"$session\",\"cwd\":\"$cwd\"}"
                break
            fi
            [ "${value%/*}" != "$value" ] || break
            value=${value%/*}
        done
    esac
fi
