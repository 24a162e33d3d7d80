#!/usr/bin/env bash
# Packs a binary of this machine's architecture as a release archive and a Debian package.
# With SOURCE_DATE_EPOCH set, the same binary gives the same bytes.
set -euo pipefail
umask 022

if [ $# != 2 ] || [ ! -f "$1" ] || [ ! -x "$1" ]; then
  echo "usage: $0 INSITU_BINARY OUTPUT_FOLDER" >&2
  exit 2
fi
binary=$(realpath "$1")
output=$(realpath -m "$2")
deploy=$(dirname "$(realpath "$0")")
version=$("$binary" --version | cut -d ' ' -f 2)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(date +%s)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$output"
cd "$work"

# Lays out what goes under /usr or /usr/local.
stage() {
  install -D "$binary" "$1/bin/insitu"
  install -D -m 644 -t "$1/lib/systemd/system" "$deploy"/systemd/*.service
  install -D -m 644 "$deploy/systemd/sysusers.conf" "$1/lib/sysusers.d/insitu.conf"
  install -D -m 644 -t "$1/share/doc/insitu/examples" "$deploy"/systemd/{*.env,twins.conf}
  cp -r --no-preserve=mode "$deploy"/../docs/* "$1/share/doc/insitu"
  install -m 644 "$deploy/../LICENSE" "$1/share/doc/insitu/copyright"
  mkdir -p "$1"/share/{bash-completion/completions,fish/vendor_completions.d,zsh/"$2"}
  "$binary" completions bash >"$1/share/bash-completion/completions/insitu"
  "$binary" completions fish >"$1/share/fish/vendor_completions.d/insitu.fish"
  "$binary" completions zsh >"$1/share/zsh/$2/_insitu"
}

name=insitu-$version-$(uname -m)-linux
stage "$name" site-functions
tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$name" |
  gzip -n >"$output/$name.tar.gz"

stage package/usr vendor-completions
# They come to hold tokens and passwords.
install -D -m 600 -t package/etc/insitu "$deploy"/systemd/*.env
install -D -t package/DEBIAN "$deploy"/debian/{postinst,prerm,postrm}
(cd package && find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles)
(cd package && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)

# dpkg-shlibdeps works only in what looks like a source package.
mkdir debian && touch debian/control
libraries=$(dpkg-shlibdeps -O package/usr/bin/insitu)
architecture=$(dpkg --print-architecture)
# To dpkg, only a tilde makes 1.0.0-rc.1 older than 1.0.0.
debian_version=${version/-/\~}
control=$(<"$deploy/debian/control")
control=${control/@VERSION@/"$debian_version"}
control=${control/@ARCHITECTURE@/"$architecture"}
control=${control/@MAINTAINER@/"${DEBFULLNAME:-The insitu authors}${DEBEMAIL:+ <$DEBEMAIL>}"}
control=${control/@SIZE@/"$(du -sk --apparent-size package | cut -f 1)"}
echo "${control/@LIBRARIES@/"${libraries#shlibs:Depends=}"}" >package/DEBIAN/control
package=insitu_${debian_version}_$architecture.deb
dpkg-deb --root-owner-group --build package "$output/$package" >/dev/null

cd "$output"
sha256sum "$name.tar.gz" "$package" | tee SHA256SUMS
