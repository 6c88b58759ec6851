"""Stock ncclient against the cluster in $DIR, whose store `net` has the IETF's modules."""
import json
import os
import subprocess
import tempfile
import unittest

from lxml import etree
from ncclient import manager
from ncclient.operations import RPCError
from ncclient.xml_ import to_ele

BASE = "urn:ietf:params:xml:ns:netconf:base:1.0"
INTERFACES = "urn:ietf:params:xml:ns:yang:ietf-interfaces"
EXTENSIONS = ["lock-timeout", "lock-preemptive", "unlock-after-committing", "lock-with-config"]
PATIENCE = 60


def load(name):
    with open(os.path.join(os.environ["DIR"], name)) as file:
        return json.load(file)


def cli(*args):
    return subprocess.run(["muster", "config", *args], check=True, capture_output=True, text=True).stdout.strip()


def interface(name, body="", operation="merge"):
    if operation != "delete":
        body += '<type xmlns:t="urn:ietf:params:xml:ns:yang:iana-if-type">t:ethernetCsmacd</type>'
    return (f'<interfaces xmlns="{INTERFACES}"><interface xmlns:nc="{BASE}" nc:operation="{operation}">'
            f"<name>{name}</name>{body}</interface></interfaces>")


def address(ip, length):
    return (f'<ipv4 xmlns="urn:ietf:params:xml:ns:yang:ietf-ip"><address><ip>{ip}</ip>'
            f"<prefix-length>{length}</prefix-length></address></ipv4>")


def hostname(name):
    return f'<system xmlns="urn:ietf:params:xml:ns:yang:ietf-system"><hostname>{name}</hostname></system>'


def route(via):
    return f'<route xmlns="urn:example:routes"><destination>default</destination><via>{via}</via></route>'


def edit(session, content, target="candidate", **options):
    session.edit_config(f"<config>{content}</config>", target=target, **options)


def text(element, name):
    return element.findtext(".//{*}" + name)


def lock(session, timeout=None, priority=None, until_commit=False, config=None):
    """Returns the lock's id and status."""
    children = [("timeout", timeout), ("priority", priority),
                ("unlock-after-committing", "" if until_commit else None), ("config", config)]
    request = "".join(f'<{name} xmlns="urn:fiberhome:yang:{extension}">{value}</{name}>'
                      for extension, (name, value) in zip(EXTENSIONS, children) if value is not None)
    reply = to_ele(session.dispatch(to_ele(f'<lock xmlns="{BASE}"><target><candidate/></target>{request}</lock>')).xml)
    return text(reply, "lock-id"), text(reply, "status")


class Ncclient(unittest.TestCase):
    def connect(self, server, extensions=EXTENSIONS):
        host, port = load("cluster.json")["servers"][server]["netconf"].split(":")
        session = manager.connect(
            host=host, port=port, username="admin+net", password=load("admin.json")["token"], timeout=PATIENCE,
            hostkey_verify=False, allow_agent=False, look_for_keys=False,
            nc_params={"capabilities": ["urn:fiberhome:yang:" + name for name in extensions]})
        session.timeout = PATIENCE
        self.addCleanup(lambda: session.connected and session.close_session())
        return session

    def setUp(self):
        self.a, self.b = self.connect(1), self.connect(2)
        self.a.copy_config(target="running", source=f'<source xmlns="{BASE}"><config>{hostname("start")}{interface("eth0")}</config></source>')

    def refused(self, tag, call, *args, **options):
        with self.assertRaises(RPCError) as caught:
            call(*args, **options)
        self.assertEqual(caught.exception.tag, tag, caught.exception)
        return caught.exception.xml

    def told(self, session, name, **leaves):
        notice = session.take_notification(timeout=PATIENCE).notification_ele[1]
        self.assertEqual(etree.QName(notice).localname, name, etree.tostring(notice))
        for leaf, value in leaves.items():
            self.assertEqual(text(notice, leaf.replace("_", "-")), value)
        return notice

    def assert_hostname(self, source, want):
        self.assertEqual(text(self.b.get_config(source).data_ele, "hostname"), want)

    def test_a_client_that_knows_no_extension(self):
        plain = self.connect(0, extensions=[])
        self.assertIn("urn:fiberhome:yang:lock-timeout", text(self.refused("operation-not-supported", lock, plain, timeout=1), "error-message"))
        with plain.locked("candidate"), plain.locked("running"):
            edit(plain, interface("eth1", "<description>zürich</description>" + address("192.0.2.1", 24)) + hostname("edge"))
            error = self.refused("invalid-value", edit, plain, interface("eth2", address("192.0.2.1", 33)))
            self.assertTrue(text(error, "error-path").endswith("ip:prefix-length"))
            self.refused("data-exists", edit, plain, interface("eth0", operation="create"))
            edit(plain, route("eth9"))
            self.assertEqual(text(self.refused("data-missing", plain.validate, "candidate"), "error-app-tag"), "instance-required")
            self.refused("data-missing", self.a.validate, "candidate")
            self.refused("data-missing", plain.commit)
            edit(plain, route("eth1"))
            self.assertEqual(text(self.refused("lock-denied", lock, self.a, priority=9), "session-id"), plain.session_id)
            plain.commit(confirmed=True, timeout="60")
            plain.commit()
        self.assertEqual(cli("get", "net", "/ietf-interfaces:interfaces/interface[name=eth1]/description"), "zürich")
        data = self.b.get_config("running", ("subtree", f'<interfaces xmlns="{INTERFACES}"><interface><name>eth1</name></interface></interfaces>')).data_ele
        self.assertEqual([text(data, name) for name in ("name", "description", "ip", "hostname")], ["eth1", "zürich", "192.0.2.1", None])
        self.assertIsNone(plain.take_notification(block=False))

    def test_every_listed_schema_is_served_and_valid(self):
        state = self.a.get().data_ele
        names = [text(schema, "identifier") for schema in state.iterfind(".//{*}schemas/{*}schema")]
        self.assertLessEqual({"ietf-ip", "muster-store", "muster-lock-events", *EXTENSIONS}, set(names))
        self.assertLessEqual(set(names), {text(module, "name") for module in state.iterfind(".//{*}modules-state/{*}module")})
        with tempfile.TemporaryDirectory() as folder:
            for name in names:
                with open(f"{folder}/{name}.yang", "w") as file:
                    file.write(self.a.get_schema(name).data)
            subprocess.run(["yanglint", "-p", folder, "-p", os.environ["MUSTER_YANG"], *(f"{folder}/{name}.yang" for name in names)], check=True)

    def test_notifications(self):
        self.b.create_subscription()
        self.refused("operation-failed", self.b.create_subscription)
        other = self.connect(0)
        self.told(self.b, "netconf-session-start", session_id=other.session_id, username="admin")
        lock(other, priority=1)
        queued, _ = lock(self.a, until_commit=True, config=interface("eth0", operation="delete"))
        self.a.kill_session(other.session_id)
        self.told(self.b, "netconf-session-end", session_id=other.session_id, killed_by=self.a.session_id, termination_reason="killed")
        self.told(self.b, "lock-granted", lock_id=queued)
        self.a.commit()
        self.told(self.b, "netconf-config-change", session_id=self.a.session_id, operation="delete")
        self.told(self.b, "lock-released", lock_id=queued, reason="committed")

    def test_lock_timeout(self):
        first, status = lock(self.a, timeout=300, config=hostname("late"))
        self.assertEqual(status, "granted")
        self.told(self.a, "lock-released", lock_id=first, reason="timeout")
        self.assert_hostname("candidate", "start")
        second, _ = lock(self.b, timeout=600000)
        self.assertEqual(text(self.refused("operation-failed", self.a.commit), "error-app-tag"), "lock-lost")
        self.refused("lock-denied", self.a.lock)
        edit(self.b, hostname("prompt"))
        self.b.commit()
        self.told(self.b, "lock-released", lock_id=second, reason="committed")
        self.b.unlock()
        self.a.lock()
        self.assert_hostname("running", "prompt")

    def test_lock_preemptive(self):
        low, _ = lock(self.a, priority=5)
        edit(self.a, hostname("low"))
        self.assertEqual(text(self.refused("lock-denied", lock, self.b, priority=5), "session-id"), self.a.session_id)
        self.assertEqual(lock(self.b, priority=6)[1], "granted")
        self.told(self.a, "lock-released", lock_id=low, reason="preempted")
        self.assert_hostname("candidate", "start")
        self.b.unlock()
        self.assertEqual(text(self.refused("operation-failed", edit, self.a, hostname("low")), "error-app-tag"), "lock-lost")
        self.refused("operation-failed", self.a.unlock)
        edit(self.a, hostname("again"), target="running")

    def test_unlock_after_committing(self):
        held, _ = lock(self.a, until_commit=True)
        edit(self.a, route("eth9"))
        self.refused("data-missing", self.a.commit)
        self.refused("lock-denied", self.b.lock)
        edit(self.a, route("eth0"))
        self.a.commit()
        self.b.lock()
        self.told(self.a, "lock-released", lock_id=held, reason="committed")
        self.a.unlock()
        self.refused("in-use", self.a.unlock)

    def test_lock_with_config(self):
        self.a.lock()
        self.assertEqual(lock(self.b, config=hostname("withdrawn"))[1], "waiting")
        self.refused("in-use", self.b.commit)
        self.b.unlock()
        queued, _ = lock(self.b, timeout=600000, priority=1, until_commit=True, config=hostname("queued") + route("eth0"))
        self.assert_hostname("candidate", "start")
        edit(self.a, interface("eth1"))
        self.a.commit()
        self.a.unlock()
        self.told(self.b, "lock-granted", lock_id=queued)
        self.assert_hostname("candidate", "queued")
        self.b.commit()
        self.assertEqual(cli("get", "net", "/ietf-system:system/hostname"), "queued")
        cli("get", "net", "/ietf-interfaces:interfaces/interface[name=eth1]")

    def test_a_queued_edit_whose_interface_is_deleted(self):
        lock(self.a, until_commit=True, config=interface("eth0", operation="delete"))
        queued, status = lock(self.b, config=route("eth0"))
        self.assertEqual(status, "waiting")
        self.a.commit()
        self.assertIn("rt:via", text(self.told(self.b, "lock-conflict", lock_id=queued), "path"))
        self.assertIsNone(text(self.b.get_config("candidate").data_ele, "via"))
        self.a.lock()


unittest.main()
