#!/usr/bin/env bash
# Fine-tunes a tiny model on three stand-ins for machines, over TCP, and then kills and stops ranks.
#
#     sudo scripts/namespaces.sh [openmpi] [mpich]
#
# Each machine is a network namespace with a host name of its own. The launcher has a fourth, with the bridge that joins
# them. None has a route out, and all are removed at the end. It needs Linux, root, Go, iproute2, and Debian's
# openmpi-bin or mpich.
set -euo pipefail
cd "$(dirname "$0")/.."

net=192.0.2 # reserved for documentation; the launcher is at .1, and rank r at .(10+r)
prefix=zeroshard$$
scratch=$(mktemp -d)
spaces=()

clean_up() {
	for space in "${spaces[@]}"; do
		ip netns pids "$space" | xargs -r kill -KILL 2>/dev/null || true
		ip netns delete "$space"
	done
	rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
	echo "FAILED: $*" >&2
	cat "$scratch/log" >&2
	exit 1
}

add_space() {
	ip netns add "$prefix-$1"
	spaces+=("$prefix-$1")
	ip -n "$prefix-$1" link set lo up
}

make_network() {
	add_space 1
	ip -n "$prefix-1" link add name net0 type bridge
	for host in 10 11 12; do
		add_space $host
		ip -n "$prefix-1" link add name port$host type veth peer name net0 netns "$prefix-$host"
		ip -n "$prefix-1" link set port$host master net0 up
	done
	for host in 1 10 11 12; do
		ip -n "$prefix-$host" address add $net.$host/24 dev net0
		ip -n "$prefix-$host" link set net0 up
	done
	# Launchers call this in place of ssh.
	cat >"$scratch/enter" <<-EOF
		#!/bin/sh
		host=\${1##*.}
		shift
		exec ip netns exec $prefix-\$host unshare --uts sh -c "hostname machine\$host; \$*"
	EOF
	chmod +x "$scratch/enter"
}

make_inputs() {
	go build -o "$scratch/zeroshard" ./cmd/zeroshard
	mkdir "$scratch/model"
	cp internal/model/lm/testdata/gpt2/* internal/model/tokenizer/testdata/bytelevel/* "$scratch/model"
	finetune=("$scratch/zeroshard" finetune --model "$scratch/model" --data "$PWD/LICENSE" --seq 32 --epochs 5 --dropout 0.1)
}

# launch RANKS FLAG... runs on so many machines, with 6 samples a step, and leaves what is printed in the log.
launch() {
	local ranks=$1 hosts flags
	shift
	hosts=$(seq -s, -f "$net.%g" 10 $((9 + ranks)))
	case $family in
	openmpi)
		flags=(--allow-run-as-root --bind-to none --host "$hosts" --mca plm_rsh_agent "$scratch/enter" --mca plm_rsh_no_tree_spawn 1
			--mca pml ob1 --mca btl "self,tcp" --mca btl_tcp_if_include net0 --mca oob_tcp_if_include net0)
		;;
	mpich)
		flags=(-hosts "$hosts" -launcher rsh -launcher-exec "$scratch/enter" -iface net0 -genv UCX_TLS "self,tcp" -genv UCX_NET_DEVICES net0)
		;;
	esac
	ip netns exec "$prefix-1" timeout -k 5 200 "mpirun.$family" "${flags[@]}" -np "$ranks" \
		"${finetune[@]}" --batch $((6 / ranks)) --timeout 5s "$@" >"$scratch/log" 2>&1 </dev/null
}

# process RANK prints the id of a rank's process, if it lives.
process() {
	for id in $(ip netns pids "$prefix-$((10 + $1))"); do
		[ "$(cat "/proc/$id/comm" 2>/dev/null)" != zeroshard ] || echo "$id"
	done
}

steps() { { cat "$1/metrics.jsonl" 2>/dev/null || true; } | wc -l; }

# disturb SIGNAL RANK OUT resumes a run on 3 ranks, and signals one of them 30 steps later.
disturb() {
	local signal=$1 rank=$2 out=$3 due job status=0
	due=$(($(steps "$out") + 30))
	launch 3 --out "$out" --save-every 10 --resume &
	job=$!
	until [ "$(steps "$out")" -ge $due ]; do
		kill -0 $job 2>/dev/null || fail "the job ended before step $due"
		sleep 0.02
	done
	kill "-$signal" "$(process "$rank")"
	SECONDS=0
	wait $job || status=$?
	[ $status != 0 ] && [ $SECONDS -lt 30 ] || fail "after SIG$signal, the status was $status in $SECONDS s"
	echo "$family: SIG$signal to rank $rank ended the job in $SECONDS s, with status $status, after step $(steps "$out")"
	for _ in $(seq 50); do
		[ -n "$(process 0)$(process 1)$(process 2)" ] || return 0
		sleep 0.1
	done
	fail "a rank outlived the launcher"
}

# told_once RANK checks that one line was printed, which blames that rank and says what was awaited.
told_once() {
	[ "$(grep -c '^zeroshard:' "$scratch/log")" = 1 ] && grep "^zeroshard: .*rank $1: .* waited in" "$scratch/log" || fail "no single message names rank $1"
}

received() { ip netns exec "$prefix-11" cat /sys/class/net/net0/statistics/rx_bytes; }

try_family() {
	local whole=$scratch/$family-whole broken=$scratch/$family-broken before carried sent
	before=$(received)
	launch 3 --out "$whole" || fail "the run on 3 machines"
	cmp "$scratch/one/model.safetensors" "$whole/model.safetensors" || fail "the weights are not those of --ranks 3"
	carried=$(($(received) - before))
	sent=$(grep -o '"sent_bytes": [0-9]*' "$whole/summary.json" | tr -dc 0-9)
	[ $carried -gt $((sent / 2)) ] || fail "rank 0 sent $sent bytes, but the network took only $carried to rank 1"
	echo "$family: $(steps "$whole") steps gave the bits of --ranks 3; rank 0 sent $sent bytes, and the network took $carried to rank 1"

	disturb KILL 1 "$broken"
	disturb STOP 2 "$broken"
	told_once 2
	disturb STOP 0 "$broken"
	told_once 0

	launch 2 --out "$broken" --save-every 10 --resume || fail "the resumed run"
	grep -i resum "$scratch/log"
	diff <(seq "$(steps "$whole")") <(grep -o '"step":[0-9]*' "$broken/metrics.jsonl" | cut -d: -f2) || fail "steps are missing or repeated"
	echo "$family: 2 machines finished the run, with each step once; last $(last_loss "$broken"), unbroken $(last_loss "$whole")"
}

last_loss() { tail -n 1 "$1/metrics.jsonl" | grep -o '"loss":[0-9.]*'; }

[ $# -gt 0 ] || set -- openmpi mpich
make_inputs
make_network
"${finetune[@]}" --ranks 3 --batch 2 --out "$scratch/one" >"$scratch/log"
for family in "$@"; do
	try_family
done
