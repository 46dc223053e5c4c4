//! Refuses settings that describe a cluster of more than this one process.

use std::net::IpAddr;

use super::key::quoted;
use super::layers::View;
use super::listeners::{Address, Listener, Listeners, host_name};
use crate::types::NodeId;

const ALONE: &str = "corelog runs as a single broker";

pub fn check(view: &View, node_id: NodeId, listeners: &Listeners, problems: &mut Vec<String>) {
    let roles: String = view.get("process.roles");
    if !(roles.contains("broker") && roles.contains("controller")) {
        problems.push(format!(
            "process.roles is {}, but {ALONE} that is its own controller; \
             set it to broker,controller",
            quoted(&roles)
        ));
    }

    for voter in view.list("controller.quorum.voters") {
        let id = voter
            .split_once('@')
            .and_then(|(id, address)| Address::parse(address).and(id.parse().ok()));
        let way_out = match id.map(NodeId) {
            Some(id) if id == node_id => continue,
            Some(_) => format!(", but {ALONE}; list only node {node_id}"),
            None => "; write id@host:port".to_owned(),
        };
        problems.push(format!(
            "controller.quorum.voters has {}{way_out}",
            quoted(&voter)
        ));
    }

    let listeners_are_readable = !listeners.clients.is_empty();
    for server in view.list("controller.quorum.bootstrap.servers") {
        let way_out = match Address::parse(&server) {
            None => "; write host:port".to_owned(),
            Some(_) if !listeners_are_readable => continue,
            Some(address) if listeners.controllers.iter().any(|l| reaches(&address, l)) => continue,
            Some(_) => format!(", but {ALONE}; list only its own controller listener"),
        };
        problems.push(format!(
            "controller.quorum.bootstrap.servers has {}{way_out}",
            quoted(&server)
        ));
    }
}

/// Decided without a name lookup, which could hold up the start.
fn reaches(address: &Address, listener: &Listener) -> bool {
    let own_names: [&str; 4] = [
        &listener.host,
        &listener.advertised_host,
        "localhost",
        &host_name(),
    ];
    let is_own_host = own_names
        .iter()
        .any(|name| name.eq_ignore_ascii_case(&address.host))
        || address
            .host
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_own_host && [listener.port, listener.advertised_port].contains(&address.port)
}
