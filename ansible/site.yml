# Brings every board to what the inventory says. A board that already has Covey keeps its version.
---
- name: Install, enrol and start the fleet
  hosts: "{{ covey_hosts | default('drones:*carts:gateways:brokers:dashboards') }}"
  become: true
  gather_facts: false
  roles:
    - covey
    - base
    - member
    - role: broker
      when: "'broker' in covey_services"
    - role: gateway
      when: "'gateway' in covey_services"
    - role: device
      when: "'device' in covey_services"
    - role: dashboard
      when: "'dashboard' in covey_services"
  post_tasks:
    # Otherwise the root keeps the roster on the broker.
    - name: Tell peers of the new roster # noqa: run-once[task]
      covey_spread:
        fleet: "{{ covey_fleet }}"
      delegate_to: localhost
      become: false
      run_once: true
      when: member_admission is changed and not covey_has_gateway
