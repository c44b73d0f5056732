"""The admins' routes, put together."""

from collections.abc import Callable

from fastapi import APIRouter

from hotpool_core.settings import Settings
from hotpool_gateway.accounting.usage.reports import UsageReports
from hotpool_gateway.admin.clusters import clusters_router
from hotpool_gateway.admin.gateways import gateways_router
from hotpool_gateway.admin.history import history_router
from hotpool_gateway.admin.jobs import jobs_router
from hotpool_gateway.admin.models import admin_models_router
from hotpool_gateway.admin.people import admin_keys_router, usage_router
from hotpool_gateway.admin.replicas import logs_router, replicas_router
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.identity.feature import IdentityFeature
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.launcher import Launcher


def admin_routers(
    settings: Settings,
    database: Database,
    catalog: Catalog,
    controller: Controller,
    member: Member,
    identity: IdentityFeature,
    reports: UsageReports,
    launcher: Callable[[str], Launcher],
) -> list[APIRouter]:
    return [
        admin_models_router(catalog, controller),
        jobs_router(controller, database),
        replicas_router(controller, database),
        logs_router(controller, launcher),
        history_router(catalog, controller, reports),
        gateways_router(member),
        clusters_router(settings, controller),
        admin_keys_router(identity.keys, identity.gate, catalog),
        usage_router(reports, database),
    ]
