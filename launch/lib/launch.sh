# shellcheck shell=bash
# Hands a script's arrays to Python, which holds the logic.

source "$(dirname "${BASH_SOURCE[0]}")/python.sh"

launch() {
  local recipe recipes settings
  if [[ -n ${HTSR_MACHINE_SETTINGS:-} ]]; then
    [[ -f $HTSR_MACHINE_SETTINGS ]] || refuse "HTSR_MACHINE_SETTINGS names $HTSR_MACHINE_SETTINGS, which is no file."
    # shellcheck source=/dev/null
    source "$HTSR_MACHINE_SETTINGS"
  fi
  IFS=, read -ra recipes <<<"${RECIPE:-}"
  for recipe in ${recipes[@]+"${recipes[@]}"}; do
    # A path may have spaces in it, but not around it.
    read -r recipe <<<"$recipe"
    [[ -z $recipe ]] || load_recipe "$recipe"
  done
  settings=("${DATA[@]}" "${MODEL[@]}" "${ACTOR[@]}" "${ROLLOUT[@]}" "${REF[@]}" "${REWARD[@]}" "${ALGORITHM[@]}" "${TRAINER[@]}")
  # doctor, selftest and the Python API read a script's settings this way.
  if [[ -n ${HTSR_DESCRIBE:-} ]]; then
    printf '%s\0' "$PROFILE" "$DEVICES_PER_NODE" "${MODEL_PATH:-}" "${NNODES:-}" "${DATA_DIR:-}" "${settings[@]}"
    return
  fi
  find_python
  export MODEL_PATH NNODES
  exec "$HTSR_PYTHON" -m htsr_npu run-script --script "$(basename "$0" .sh)" --profile "$PROFILE" \
    --ranks "$DEVICES_PER_NODE" "${settings[@]/#/--setting=}" -- "$@"
}

# A recipe is a fragment that appends to the arrays: one of ours by name, or the user's own by path.
load_recipe() {
  local file=$LAUNCH_DIR/recipes/$1.sh
  [[ $1 == */* ]] && file=$1
  if [[ ! -f $file ]]; then
    refuse "RECIPE names '$1', but there is no $file."
  fi
  # shellcheck source=/dev/null
  source "$file"
}

refuse() {
  echo "error: $1" >&2
  exit 2
}

# Before any arithmetic, in which bash would run what a variable holds.
require_counts() {
  local name
  for name in "$@"; do
    [[ ${!name} =~ ^(0|[1-9][0-9]{0,5})$ ]] || refuse "$name is '${!name}'. Give a whole number."
  done
}
