# shellcheck shell=bash
# For test scripts: strict mode, a scratch folder as the current one, and a few assertions.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
scratch=$(mktemp -d)
trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect REGEX COMMAND...: the command must succeed and print something that matches.
expect() {
    local output status=0
    output=$("${@:2}" 2>&1) || status=$?
    printf '%s\n' "$output"
    ((status == ${wanted_status:-0})) || fail "$2 ended with status $status"
    [[ $output =~ $1 ]] || fail "nothing that $2 printed matches: $1"
}

# expect_failure REGEX COMMAND...: the same for a command that must end with status 1.
expect_failure() { wanted_status=1 expect "$@"; }

# unprivileged COMMAND...: runs it as a user who is not root, and who owns the scratch folder.
unprivileged() {
    if ((EUID != 0)); then
        "$@"
    else
        chown -R 65534:65534 "$scratch"
        HOME=$scratch setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
    fi
}

# c_block FILE N: prints the Nth block of C or C++ in one of the project's Markdown files.
c_block() { awk -v n="$2" '/^```/ { inside = /^```c(pp)?$/ && ++seen == n; next } inside' "$root/$1"; }
