#!/bin/sh
# hook.sh POINT [COMMAND...]: runs the command, unless the trial fails, skips or parks it at this point.
here=${0%/*}
point=$here/$1
shift
echo "$(readlink /proc/$$/ns/pid) $$" >"$point.pid"
if [ -e "$point.parks" ]; then
  : >"$here/reached"
  read -r _ <"$here/go"
fi
if [ -e "$point.fails" ]; then
  : >"$here/reached"
  exit 1
fi
if rm "$point.fails-once" 2>/dev/null; then
  : >"$here/reached"
  exit 1
fi
if [ -e "$point.skips" ]; then
  : >"$here/reached"
  exit 0
fi
exec "$@"
