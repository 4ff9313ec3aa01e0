# A machine's first process. It starts in the machine's folder, with PID, mount and UTS namespaces of its own.
set -eu
guest=$(dirname "$0")
hostname "$NODE_NAME"

mkdir -p lib log
mount -t tmpfs tmpfs /run
mount --bind lib /var/lib
mount --bind log /var/log

# The kubelet must not change the host.
mount --bind /proc/sys /proc/sys
for path in /proc/sys $(awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/mounts); do
    mount -o remount,bind,ro "$path"
done

cat /proc/sys/kernel/random/uuid > /run/boot-id
mount --bind /run/boot-id /proc/sys/kernel/random/boot_id
echo "$SYSTEM_UUID" > /run/system-uuid
for path in /sys/class/dmi/id/product_uuid /etc/machine-id; do
    if [ -e "$path" ]; then mount --bind /run/system-uuid "$path"; fi
done

mkdir -p /run/cni /var/lib/kubelet/plugins_registry
echo '{"cniVersion": "0.3.1", "name": "lab", "plugins": [{"type": "loopback"}]}' > /run/cni/lab.conflist
containerd --config containerd.toml > containerd.log 2>&1 &
until "$PYTHON" "$guest/csi_plugin.py"; do sleep 1; done &
ctr --namespace k8s.io images import --snapshotter native "$IMAGE_FILE"

power_button=
if [ "$SHUTS_DOWN_GRACEFULLY" = True ]; then
    export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/bus
    "$PYTHON" "$guest/logind.py" /run/bus &
    power_button=$!
    until [ -S /run/bus ]; do sleep 0.1; done
fi
kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP" --node-labels "$NODE_LABELS" \
    > kubelet.log 2>&1 &

# The machine is off once this process ends.
wait $power_button
