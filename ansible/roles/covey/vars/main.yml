# What follows from the inventory, for all the other roles.
---
covey_has_gateway: "{{ groups.gateways | default([]) | length > 0 }}"
covey_broker_hosts: "{{ groups.brokers | default([]) + groups.parent_carts | default([]) }}"
covey_is_broker: "{{ inventory_hostname in covey_broker_hosts }}"
covey_is_hub: "{{ covey_broker_hosts[:1] == [inventory_hostname] }}"
covey_is_drone: "{{ 'drones' in group_names }}"
covey_is_peer_cart: "{{ group_names | intersect(['parent_carts', 'child_carts']) | length > 0 }}"
covey_is_cart: "{{ covey_is_peer_cart or 'carts' in group_names }}"
covey_is_device: "{{ covey_is_drone or covey_is_cart }}"
covey_has_screen: "{{ covey_is_cart and covey_catalogue | length > 0 }}"
covey_broker_name: "{{ inventory_hostname }}-mqtt"
covey_first_dialled: "{{ inventory_hostname if 'parent_carts' in group_names else covey_parent }}"

# Each service has the user covey-SERVICE, the unit of that name, and /var/lib/covey/SERVICE.
covey_members: "{{ covey_possible_members | selectattr('wanted') }}"
covey_services: "{{ covey_members | map(attribute='service') | list }}"
covey_possible_members:
  - service: broker
    role: broker
    name: "{{ covey_broker_name }}"
    place: "{{ '' if covey_is_hub else covey_broker_address }}"
    wanted: "{{ covey_is_broker }}"
  - service: gateway
    role: gateway
    name: "{{ inventory_hostname }}"
    place: "{{ covey_broker_name if covey_is_broker else '' }}"
    wanted: "{{ 'gateways' in group_names }}"
  - service: device
    role: device
    name: "{{ inventory_hostname }}{{ '-agent' if 'gateways' in group_names else '' }}"
    place: "{{ covey_region or (covey_first_dialled and covey_first_dialled ~ '-mqtt') }}"
    wanted: "{{ covey_is_device }}"
  - service: dashboard
    role: monitor
    name: "{{ inventory_hostname }}-dashboard"
    place: ""
    wanted: "{{ 'dashboards' in group_names }}"

covey_flight: "{{ {'port': covey_serial_port, 'baud': covey_baud | int} if covey_serial_port else {} }}"
covey_device_toml: >-
  {{ {'format': 1, 'privacy': {'epsilon': covey_privacy_classes[covey_privacy_class], 'delta': 1e-5}}
     | combine({'flight': covey_flight} if covey_is_drone else {},
               {'network': {'interface': covey_interface}} if covey_interface else {},
               {'cart': {'catalogue': covey_catalogue | basename}} if covey_has_screen else {},
               {'cart': {'scanner': covey_serial_port}} if covey_has_screen and covey_serial_port else {},
               {'secure_sum': {}} if covey_secure_sum | bool else {},
               {'peers': covey_peer_settings | combine({'task': covey_peer_task | basename})} if covey_peer_task else {},
               covey_device_settings, recursive=true) }}
covey_serial_ports: >-
  {{ (([covey_device_toml.flight | default({})] + covey_device_toml.sensors | default([]))
     | map(attribute='port', default='') | list + [covey_device_toml.cart.scanner | default('')])
     | select('match', '/') | list if covey_is_device else [] }}

covey_system: "{{ dict(covey_description.stdout | regex_findall('(?m)^(\\w+)=([^\\r\\n]*)')) }}"
covey_guard:
  drone: "{{ covey_is_drone }}"
  benched: "{{ covey_benched | bool }}"
