"""Constructors for the items of a check, one for each status."""

from heeded.study.spec.records import CheckItem


def build_ok_item(code: str, subject: str | None, message: str) -> CheckItem:
    return CheckItem(code=code, status="ok", subject=subject, message=message)


def build_warning_item(code: str, subject: str | None, message: str, step: str | None = None) -> CheckItem:
    return CheckItem(code=code, status="warning", subject=subject, message=message, next=step)


def build_failed_item(code: str, subject: str | None, message: str, step: str | None = None) -> CheckItem:
    return CheckItem(code=code, status="failed", subject=subject, message=message, next=step)


def build_unobservable_item(code: str, subject: str | None, message: str, step: str | None = None) -> CheckItem:
    return CheckItem(code=code, status="unobservable", subject=subject, message=message, next=step)
