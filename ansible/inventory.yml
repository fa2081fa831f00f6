# The fleet's boards. Names are lower-case letters, digits and -.
# docs/provisioning.md lists every setting. Each can be given here, to a group or to one host.
---
boards:
  children:
    gateways:
    brokers:
    dashboards:
    drones:
    carts:
    parent_carts:
    child_carts:
  vars:
    ansible_user: pilot
    ansible_host: "{{ inventory_hostname }}.local"
    ansible_pipelining: true
    # A new card's host key is trusted when it is first seen, and must not change afterwards.
    ansible_ssh_common_args: -o StrictHostKeyChecking=accept-new

    # For `covey fleet play flash`. The Wi-Fi password is asked for.
    # covey_image: ~/Downloads/raspios-arm64-lite.img.xz
    # covey_image_checksum: ~/Downloads/raspios-arm64-lite.img.xz.sha256
    # covey_jetson_folder: ~/nvidia/Linux_for_Tegra
    # covey_ssh_key: ~/.ssh/id_ed25519.pub
    # covey_wifi: Hangar
    # covey_wifi_country: GB

    covey_board: raspberry-pi # or jetson, or other for one that you install yourself
    covey_privacy_class: standard # each record's total ε: strict 0.5, standard 1, relaxed 3

    # What devices learn from each other, with no gateway: a file beside this one, or a built-in name.
    # covey_peer_task: shop.toml

# The first gateway is the root. Each gateway is a region, named after it. Peers need none.
gateways:
  hosts:
    base:
      ansible_host: base.local

# The first broker is the hub, which members dial at the address in fleet.toml.
# Any other serves the gateway on its own board or, as a fixed box in a store, the peers.
brokers:
  hosts:
    base:

dashboards:
  hosts:
    base:

drones:
  vars:
    covey_interface: wlan0 # whose traffic to watch
  hosts:
    # This one hears its autopilot through mavlink-router, on udp:127.0.0.1:14551.
    drone-1:
    drone-2:
      covey_serial_port: /dev/ttyAMA0 # only if no other program uses that port
      covey_baud: 57600
      covey_region: base # the default spreads devices over all regions

# Carts capture no packets.
carts:
  hosts: {}
    # cart-1:
    #   covey_catalogue: catalogue.csv # beside this file
    #   covey_serial_port: /dev/ttyACM0 # its barcode scanner
    #   covey_privacy_class: strict

# Carts that are peers. A parent also runs a broker; with none under `brokers`, the first is the hub.
parent_carts:
  hosts: {}

# A child only dials out.
child_carts:
  hosts: {}
    # cart-2:
    #   covey_parent: east # whom it dials first; the default spreads children over all brokers
