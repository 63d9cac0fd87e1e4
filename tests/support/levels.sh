# A trainer in plain sh, which starts in a millisecond. Its checkpoint is a folder whose two files both
# hold a level, and of 100 examples it gets that many right. Each round adds $gain.
# A test changes what it does by defining the hooks below again in trouble.sh.
set -eu
while read -r key value; do
    value=${value%,} value=${value#\"}
    case $key in
        '"'*'":') key=${key#\"}; eval "${key%\":}=\${value%\\\"}" ;;
    esac
done <"$1"

gain=10 count=100 reply='{"loss": 1.5, "steps": 3, "device": "'$device'"}'
before_train() { :; }
after_train() { :; }
before_score() { :; }
if [ -e trouble.sh ]; then . ./trouble.sh; fi

save() {
    mkdir -p "$1/part"
    echo "$level" >"$1/level"
    echo "$level" >"$1/part/level"
}

case $task in
start)
    level=10
    save "$checkpoint"
    ;;
train)
    if [ "$state" = null ]; then read -r level <"$parent/level"; else read -r level <"$state/level"; fi
    before_train
    level=$((level + gain))
    save "$candidate"
    if [ "$new_state" != null ]; then save "$new_state"; fi
    echo "$reply" >"$result"
    after_train
    ;;
score)
    read -r level <"$checkpoint/part/level"
    first=1 index=1
    before_score
    scores=$first
    while [ $index -lt $count ]; do
        scores=$scores,$((index < level)) index=$((index + 1))
    done
    echo "{\"scores\": [$scores]}" >"$result"
    ;;
esac
