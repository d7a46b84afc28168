# shellcheck shell=bash
# Bash completion for npuscope and npuscope-agent. Where the program offers nothing, files are offered.

_npuscope() {
  local words=() word
  # Bash splits --flag=value into three words.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [ "$word" = = ] || words+=("$word")
  done
  mapfile -t COMPREPLY < <("${1/#\~\//$HOME/}" --complete "${words[@]}" "$2" 2>/dev/null)
}
complete -o default -F _npuscope npuscope npuscope-agent
