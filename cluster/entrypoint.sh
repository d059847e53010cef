#!/bin/sh
# Run the command as the owner of the data folder, so that the files it writes are the user's.
# --no-new-privs keeps the command from using `become` itself.
set -eu

if [ -z "${DASK_LIMITS__DATA_DIR:-}" ]; then
    exec setpriv --no-new-privs "$@"
fi
user=$(stat -L -c %u "$DASK_LIMITS__DATA_DIR")
group=$(stat -L -c %g "$DASK_LIMITS__DATA_DIR")

# Under a rootless engine, user 0 in here is the ordinary user outside.
if [ "$user" != 0 ] || ! grep -Eq '^ *0 +0 ' /proc/self/uid_map; then
    exec become --no-new-privs --reuid "$user" --regid "$group" --clear-groups "$@"
fi

# Root's folder: stay an ordinary user, with leave to read and write there.
exec become --no-new-privs --securebits +no_setuid_fixup \
    --inh-caps +dac_override --ambient-caps +dac_override "$@"
