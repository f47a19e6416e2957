# shellcheck shell=bash
# Unpacks release 0.2.0 from the git history into the scratch folder, or exits as skipped.
# shellcheck source=tests/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

release=e0b1b71
if ! git -C "$root" cat-file -e "$release^{commit}" 2>/dev/null; then
    echo "The history does not reach back to $release."
    exit 77
fi
git -C "$root" archive $release | tar -x
