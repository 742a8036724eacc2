# Runs mpirun with these arguments on two hosts: this network namespace, which must be a new one, and another behind a veth pair.
set -eu
PATH=$PATH:/usr/sbin
hostname first
unshare --net --uts sleep 300 &
second=$!
trap 'kill $second' EXIT
while [ "$(readlink /proc/$second/ns/uts)" = "$(readlink /proc/self/ns/uts)" ]; do sleep 0.01; done
there="nsenter --target $second --net --uts"

ip link add name near type veth peer name far netns $second
ip address add 192.0.2.1/24 dev near
ip link set near up
ip link set lo up
$there sh -c 'hostname second; ip address add 192.0.2.2/24 dev far; ip link set far up; ip link set lo up'

printf '#!/bin/sh\nshift\nexec %s sh -c "$*"\n' "$there" > agent
chmod +x agent
mpirun --mca plm_rsh_agent "$PWD/agent" --host first,192.0.2.2 "$@"
