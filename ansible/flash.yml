# Makes each board's image in FLEET/images, or writes its card if covey_card names a reader.
---
- name: Flash the boards, one at a time
  hosts: drones:*carts:gateways:brokers:dashboards
  connection: local
  gather_facts: false
  serial: 1
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    covey_is_jetson: "{{ covey_board == 'jetson' }}"
    covey_to: "{{ covey_card | default(covey_fleet ~ '/images/' ~ inventory_hostname ~ '.img') | realpath }}"
    covey_checksum: "{{ covey_image_checksum | expanduser }}"
    covey_needed: "{{ ['covey_jetson_folder'] if covey_is_jetson else ['covey_image', 'covey_image_checksum'] }}"
  tasks:
    - name: Load the settings
      ansible.builtin.import_role:
        name: covey
        tasks_from: settings.yml

    - name: Leave out boards that you install yourself
      ansible.builtin.meta: end_host
      when: covey_board == 'other'

    - name: Check the inventory
      ansible.builtin.assert:
        that: lookup('ansible.builtin.vars', item, default='') | length > 0
        fail_msg: Set {{ item }} in the inventory
        quiet: true
      loop: "{{ covey_needed }}"

    - name: Make a private folder, since images hold the Wi-Fi password
      ansible.builtin.file:
        path: "{{ covey_fleet }}/images"
        state: directory
        mode: "0700"

    - name: Ask for the Wi-Fi password once
      when: covey_wifi is defined and not lookup('ansible.builtin.env', 'COVEY_WIFI_PASSWORD')
      block:
        - name: Ask for the password
          ansible.builtin.pause:
            prompt: Password of {{ covey_wifi }}
            echo: false
          register: covey_typed
          when: covey_wifi not in hostvars.localhost.covey_passwords | default({})
          no_log: true

        - name: Keep it for the other boards
          ansible.builtin.set_fact:
            covey_passwords: >-
              {{ {covey_wifi: covey_typed.user_input | default('')}
                 | combine(hostvars.localhost.covey_passwords | default({})) }}
          delegate_to: localhost
          delegate_facts: true
          no_log: true

    - name: Wait for the card
      ansible.builtin.pause:
        prompt: Put the card for {{ inventory_hostname }} in {{ covey_card }}, and type yes to erase it
      register: covey_consent
      when: covey_card is defined and not covey_is_jetson
      failed_when: covey_consent.user_input | lower not in ['y', 'yes']

    - name: Flash
      covey_flash:
        source: "{{ (covey_jetson_folder if covey_is_jetson else covey_image) | expanduser | realpath }}"
        to: "{{ omit if covey_is_jetson else covey_to }}"
        checksum: "{{ omit if covey_is_jetson else covey_checksum | realpath if covey_checksum is file else covey_checksum }}"
        hostname: "{{ inventory_hostname }}"
        user: "{{ ansible_user | default(omit) }}"
        ssh_key: "{{ covey_ssh_key | default('~/.ssh/id_ed25519.pub') | expanduser | realpath }}"
        wifi: "{{ covey_wifi | default(omit) }}"
        wifi_country: "{{ covey_wifi_country | default(omit) }}"
        wifi_password: >-
          {{ hostvars.localhost.covey_passwords[covey_wifi | default('')]
             | default(lookup('ansible.builtin.env', 'COVEY_WIFI_PASSWORD')) }}
        uart: "{{ covey_uart | default(covey_is_drone) }}"
      become: "{{ covey_is_jetson or covey_card is defined }}"

    - name: Wait for NVIDIA's tool
      ansible.builtin.pause:
        prompt: >-
          {{ covey_jetson_folder }} is ready for {{ inventory_hostname }}.
          Flash that board with NVIDIA's tool, then press Enter
      when: covey_is_jetson
