# shellcheck shell=bash
# A private apt, which fetches from this machine's Debian mirror and installs nothing, so it needs no root.

cache=${NPUSCOPE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/npuscope}
# shellcheck source=/dev/null
# shellcheck disable=SC2034
release=$(. /etc/os-release && echo "$VERSION_CODENAME")

# use_apt deb|deb-src ARCHITECTURE makes apt-get and apt-cache see those packages only, and none as installed.
use_apt() {
  local kind=$1 architecture=$2 folder=$cache/apt/$1-$2
  mkdir -p "$folder"/{lists/partial,archives/partial,none}
  touch "$folder/status"
  APT_CONFIG='' apt-get indextargets --format "$kind \$(REPO_URI) \$(RELEASE) main" 'Origin: Debian' |
    sort -u >"$folder/sources.list"
  if [ ! -s "$folder/sources.list" ]; then
    echo "apt knows no Debian mirror. Cross builds need Debian, after an 'apt-get update'." >&2
    return 1
  fi
  cat >"$folder/apt.conf" <<TEXT
Dir::State "$folder";
Dir::State::status "$folder/status";
Dir::Cache "$folder";
Dir::Etc::sourcelist "$folder/sources.list";
Dir::Etc::sourceparts "$folder/none";
APT::Architecture "$architecture";
APT::Architectures { "$architecture"; };
APT::Sandbox::User "$(id -un)";
TEXT
  export APT_CONFIG=$folder/apt.conf
  apt-get update -qq
}
