#!/bin/sh
# network.sh SUBNET PASSWORD HOST...
# Run under `unshare --user --map-root-user --net --mount --uts`, whose namespaces become the login node of a private
# cluster. Gives each HOST a network namespace on a bridge, then becomes the cluster's Redis server.
set -eu
PATH=$PATH:/usr/sbin:/sbin
subnet=$1 password=$2
shift 2

mount -t tmpfs tmpfs /run
mount -t sysfs sysfs /sys
hostname login
printf '127.0.0.1 localhost\n%s.1 login\n' "$subnet" >/run/hosts
mount --bind /run/hosts /etc/hosts
ip link set lo up
ip link add name eth0 type bridge
ip address add "$subnet.1/24" dev eth0
ip link set eth0 up

number=2
for host; do
    echo "$subnet.$number $host" >>/run/hosts
    ip netns add "$host"
    ip link add name "to-$host" type veth peer name eth0 netns "$host"
    ip link set "to-$host" master eth0 up
    ip -n "$host" address add "$subnet.$number/24" dev eth0
    ip -n "$host" link set eth0 up
    ip -n "$host" link set lo up
    number=$((number + 1))
done
exec redis-server --bind "$subnet.1" --save '' --requirepass "$password"
